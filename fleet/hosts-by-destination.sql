-- Which hosts sent how much to one destination, from the archived segments where they lie. For ClickHouse.
--
--   segments     the view `segments`; see docs/fleet.md
--   destination  an address, or a host name, which includes its subdomains
--
-- It counts as `vpnw where --host` does, and verifies nothing.
WITH
    lower(trim(BOTH '.' FROM trimBoth({destination:String}))) AS typed,
    -- The recorder writes each address in its shortest form, and an IPv4-mapped one as IPv4.
    if(isIPv6String(typed), replaceRegexpOne(toString(toIPv6OrNull(typed)), '^::ffff:(.*\\.)', '\\1'), typed) AS wanted,
    events AS (
        SELECT
            extract(path, '/host=([^/]+)/book=[^/]+/[^/]+$') AS machine,
            extract(path, '/book=([^/]+)/[^/]+$') AS book,
            JSONExtract(line, 'ev', 'Tuple(
                type String,
                ts String,
                conn Nullable(UInt64),
                fields Tuple(ip String, host String, candidates Array(String), bytes_up UInt64, bytes_down UInt64)
            )') AS event
        FROM segments
        -- Spares parsing the other lines.
        WHERE position(line, '"type":"connection.') > 0 OR position(line, '"type":"policy.deny') > 0
    ),
    -- A flow's name and its bytes come in different events, perhaps in different segments. Its totals are
    -- cumulative, and may be repeated after a crash.
    flows AS (
        SELECT
            any(machine) AS machine,
            max(event.fields.bytes_up) AS up,
            max(event.fields.bytes_down) AS down,
            min(parseDateTime64BestEffort(event.ts, 3, 'UTC')) AS began,
            max(parseDateTime64BestEffort(event.ts, 3, 'UTC')) AS ended
        FROM events
        WHERE event.conn IS NOT NULL AND match(event.type, '^(connection\\.|policy\\.deny$)')
        GROUP BY book, event.conn
        HAVING max(
            event.fields.ip = wanted
            OR arrayExists(
                name -> endsWith(concat('.', lower(trim(TRAILING '.' FROM name))), concat('.', wanted)),
                arrayPushBack(event.fields.candidates, event.fields.host)
            )
        )
    )
SELECT
    machine AS host,
    count() AS connections,
    sum(up) AS bytes_up,
    sum(down) AS bytes_down,
    min(began) AS first,
    max(ended) AS last
FROM flows
GROUP BY machine
ORDER BY bytes_up DESC, host
