use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use fastrand::Rng;
use serde_json::{Value, json};

use super::quic::keys::{Keys, VERSIONS, Version};
use super::*;

const A: u16 = 1;
const CNAME: u16 = 5;
const SERVER: [u8; 4] = [192, 0, 2, 7];

fn seeded() -> Rng {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    Rng::with_seed(seed)
}

/// Feeds one flow at a time, and gives findings as they would be sealed.
#[derive(Default)]
struct Rig {
    names: Names,
    conn: u64,
    out: Vec<Finding>,
}

impl Rig {
    fn feed(&mut self, port: u16, direction: Direction, transport: Transport, bytes: &[u8]) {
        let (conn, peer) = (self.conn, (SERVER, port).into());
        let time_ns = if direction == Direction::Sent { 0 } else { 3_000_000 };
        let payload =
            Payload { conn, time_ns, netns: 1, cgroup_id: 2, peer, direction, transport, bytes, cut: false };
        self.names.feed(&payload, &mut self.out);
    }

    fn send_at(&mut self, offset: usize, bytes: &[u8]) {
        self.feed(443, Direction::Sent, Transport::Stream { offset: offset as u64 }, bytes);
    }

    fn dns(&mut self, direction: Direction, bytes: &[u8]) {
        self.feed(53, direction, Transport::Datagram, bytes);
    }

    fn resolve(&mut self, host: &str, ip: [u8; 4]) {
        self.dns(Direction::Sent, &dns_message(7, 0, &[(host, A)], &[]));
        self.dns(Direction::Received, &dns_message(7, 0x8000, &[(host, A)], &[(host, A, &ip)]));
        self.close();
    }

    fn close(&mut self) -> Value {
        self.names.closed(self.conn, &mut self.out);
        self.conn += 1;
        self.out.drain(..).map(|finding| json!(finding.fields)).collect()
    }

    fn hosts(&self, ip: [u8; 4]) -> Vec<&str> {
        self.names.hosts_for(1, 2, ip.into()).iter().map(|host| &**host).collect()
    }
}

fn split<'a>(rng: &mut Rng, bytes: &'a [u8]) -> Vec<(usize, &'a [u8])> {
    let longest = rng.choice([1, 7, 100, 5000]).unwrap();
    let (mut pieces, mut at) = (Vec::new(), 0);
    while at < bytes.len() {
        let end = bytes.len().min(at + rng.usize(1..=longest));
        pieces.push((at, &bytes[at..end]));
        at = end;
    }
    pieces
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn dns_name(host: &str) -> Vec<u8> {
    host.split('.')
        .flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()))
        .chain([0])
        .collect()
}

fn dns_message(id: u16, flags: u16, questions: &[(&str, u16)], answers: &[(&str, u16, &[u8])]) -> Vec<u8> {
    let mut message =
        [id, flags, questions.len() as u16, answers.len() as u16, 0, 0].map(u16::to_be_bytes).concat();
    for (host, kind) in questions {
        message.extend([&dns_name(host)[..], &kind.to_be_bytes(), &[0, 1]].concat());
    }
    for (host, kind, data) in answers {
        message.extend(
            [&dns_name(host)[..], &kind.to_be_bytes(), &[0, 1, 0, 0, 0, 9], &with_length(data)].concat(),
        );
    }
    message
}

/// A ClientHello with the name last, after 1,500 bytes of an extension of this kind.
fn hello(host: &str, first_extension: u16) -> Vec<u8> {
    let name = with_length(&with_length(&[&[0], &with_length(host.as_bytes())[..]].concat()));
    let extensions = [&first_extension.to_be_bytes()[..], &with_length(&[9; 1500]), &[0, 0], &name].concat();
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &with_length(&extensions)].concat();
    [&[1, 0], &with_length(&body)[..]].concat()
}

fn tls(host: &str, record_bytes: usize) -> Vec<u8> {
    hello(host, 21)
        .chunks(record_bytes)
        .flat_map(|part| [&[22, 3, 1], &with_length(part)[..]].concat())
        .collect()
}

fn quic_initial(version: &Version, number: u8, pieces: &[(usize, &[u8])]) -> Vec<u8> {
    let varint = |value: usize| (0x4000 | value as u16).to_be_bytes();
    let mut frames = vec![1, 2, 0, 0, 0, 0];
    for (offset, piece) in pieces {
        frames.extend([&[0, 6][..], &varint(*offset), &varint(piece.len()), piece].concat());
    }
    let id = [8; 8];
    let first = 0xc0 | version.initial_type << 4;
    let length = varint(1 + frames.len() + 16);
    let header =
        [&[first][..], &version.number.to_be_bytes(), &[8], &id, &[0, 0], &length, &[number]].concat();
    let keys = Keys::of_client(version, &id);
    let mut nonce = keys.iv;
    nonce[11] ^= number;
    let cipher = Aes128Gcm::new(&keys.key.into());
    let tag = cipher.encrypt_inout_detached(&nonce.into(), &header, frames.as_mut_slice().into()).unwrap();
    let mut packet = [&header[..], &frames, &tag].concat();
    let mask = keys.header_mask(&packet, header.len() - 1).unwrap();
    packet[0] ^= mask[0] & 0x0f;
    packet[header.len() - 1] ^= mask[1];
    packet
}

#[test]
fn an_answer_binds_the_name_asked_to_the_end_of_its_chain() {
    let mut rig = Rig::default();
    rig.dns(Direction::Sent, &dns_message(1, 0, &[("Api.Example", A), ("x\u{1}.example", 65280)], &[]));
    let records: [(&str, u16, &[u8]); 3] = [
        ("edge.cdn", A, &SERVER),
        ("other.example", A, &[10, 0, 0, 1]),
        ("api.example", CNAME, &dns_name("edge.cdn")),
    ];
    rig.dns(Direction::Received, &dns_message(1, 0x8000, &[("api.example", A)], &records));
    let want = json!([
        {"host": "Api.Example", "qtype": "A"},
        {"host": "x\\001.example", "qtype": "TYPE65280"},
        {"host": "Api.Example", "ips": ["192.0.2.7"], "cnames": ["edge.cdn"], "ms": 3},
    ]);
    assert_eq!(rig.close(), want);
    rig.resolve("second.example", SERVER);
    assert_eq!(rig.hosts(SERVER), ["second.example", "Api.Example"]);
    assert_eq!(rig.names.hosts_for(1, 2, "::ffff:192.0.2.7".parse().unwrap()).len(), 2);
    assert!(rig.hosts([10, 0, 0, 1]).is_empty());
    assert!(rig.names.hosts_for(1, 3, SERVER.into()).is_empty());
    assert!(rig.names.hosts_for(9, 2, SERVER.into()).is_empty());
}

#[test]
fn stray_and_looping_answers_are_counted_in_one_batch_and_bind_nothing() {
    let mut rig = Rig::default();
    let question = [("a.example", A)];
    rig.dns(Direction::Sent, &dns_message(1, 0, &question, &[]));
    rig.out.clear();
    for _ in 0..500 {
        rig.dns(Direction::Received, &dns_message(2, 0x8000, &question, &[("a.example", A, &SERVER)]));
        // The alias starts at byte 48, and ends in a pointer to there.
        rig.dns(
            Direction::Received,
            &dns_message(1, 0x8000, &question, &[("a.example", CNAME, &[1, b'a', 0xc0, 48])]),
        );
    }
    rig.dns(Direction::Received, &dns_message(1, 0x8003, &question, &[]));
    assert_eq!(rig.close(), json!([{"host": "a.example", "error": "no such host"}, {"count": 1000}]));
    assert!(rig.hosts(SERVER).is_empty());
}

#[test]
fn dns_over_tcp_survives_splits_repeats_and_disorder() {
    let mut rng = seeded();
    let stream = |flags, answers: usize| {
        let message =
            |host| with_length(&dns_message(1, flags, &[(host, A)], &[(host, A, &SERVER[..])][..answers]));
        ["a.example", "b.example"].map(message).concat()
    };
    let (questions, answers) = (stream(0, 0), stream(0x8000, 1));
    for _ in 0..200 {
        let mut rig = Rig::default();
        let mut received = [split(&mut rng, &answers), split(&mut rng, &answers)].concat();
        rng.shuffle(&mut received);
        for (direction, pieces) in
            [(Direction::Sent, split(&mut rng, &questions)), (Direction::Received, received)]
        {
            for (offset, piece) in pieces {
                rig.feed(53, direction, Transport::Stream { offset: offset as u64 }, piece);
            }
        }
        assert_eq!(rig.close().as_array().unwrap().len(), 4);
        assert_eq!(rig.hosts(SERVER), ["b.example", "a.example"]);
    }
}

/// What clients send, and all that may be stored of it.
fn conversations() -> Vec<(Vec<u8>, Value)> {
    let inner = tls("in.example", 4000);
    let tunnel = |front: &[u8], host: &str| {
        let want =
            json!([{"source": "proxy", "host": host, "port": 443}, {"source": "tls", "host": "in.example"}]);
        ([front, &inner].concat(), want)
    };
    let http = |host: &str| json!({"source": "http", "host": host});
    let missing = |source: &str, why: &str| json!([{"source": source, "missing": why}]);
    let connect = "CONNECT t.example:443 HTTP/1.1\r\nHost: t.example:443\r\nProxy-Authorization: Basic c2VjcmV0\r\n\r\n";
    let decoy = "GET / HTTP/1.1\r\nHost: secret\r\n\r\n";
    let kept_alive = format!(
        "POST /secret HTTP/1.1\r\nhOsT: a.example:80\r\nContent-Length: {0}\r\n\r\n{decoy}\
         PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nHost: a.example\r\n\r\n{0:x}\r\n{decoy}\r\n0\r\n\r\n\
         GET /?u=http://secret/ HTTP/1.1\r\nHost: [::1]:80\r\n\r\n",
        decoy.len()
    );
    vec![
        (tls("a.example", 3), json!([{"source": "tls", "host": "a.example"}])),
        (
            [&[22, 3, 1], &with_length(&hello("a.example", 0xfe0d))[..]].concat(),
            json!([{"source": "tls", "host": "a.example", "ech": true}]),
        ),
        (tls("a secret", 4000), missing("tls", "not a host name")),
        (inner[..900].to_vec(), missing("tls", "hello incomplete")),
        (kept_alive.into(), json!([http("a.example"), http("::1")])),
        (b"GET / HTTP/1.0\r\n\r\n".into(), missing("http", "no name sent")),
        (b"GET / HTTP/1.1\r\nHost: me:secret@a\r\n\r\n".into(), missing("http", "not a host name")),
        (b"GET /secret".into(), missing("http", "request incomplete")),
        (
            b"GET http://me:secret@t.example/secret HTTP/1.1\r\nHost: t.example\r\n\r\n".into(),
            json!([{"source": "proxy", "host": "t.example", "port": 80}]),
        ),
        tunnel(connect.repeat(2).as_bytes(), "t.example"),
        tunnel(b"\x04\x01\x01\xbb\x0a\0\0\x01secret\0", "10.0.0.1"),
        tunnel(b"\x04\x01\x01\xbb\0\0\0\x01secret\0t.example\0", "t.example"),
        tunnel(b"\x05\x02\0\x02\x01\x02me\x06secret\x05\x01\0\x03\x09t.example\x01\xbb", "t.example"),
        tunnel(b"\x05\x01\0\x05\x01\0\x01\x0a\0\0\x01\x01\xbb", "10.0.0.1"),
        (b"SSH-2.0-OpenSSH\r\nGET / HTTP/1.1\r\nHost: secret\r\n\r\n".into(), json!([])),
    ]
}

#[test]
fn a_stream_gives_the_same_names_however_it_is_split() {
    let (mut rng, mut rig) = (seeded(), Rig::default());
    for (bytes, want) in conversations() {
        for _ in 0..30 {
            split(&mut rng, &bytes).into_iter().for_each(|(offset, piece)| rig.send_at(offset, piece));
            assert_eq!(rig.close(), want, "{}", bytes.escape_ascii());
        }
    }
}

#[test]
fn a_jump_starts_a_request_unless_it_lands_in_a_body() {
    let mut rig = Rig::default();
    let head = b"POST / HTTP/1.1\r\nHost: a.example\r\nContent-Length: 90000\r\n\r\n";
    rig.send_at(0, head);
    rig.send_at(50_000, b"GET / HTTP/1.1\r\nHost: secret\r\n\r\n");
    rig.send_at(head.len() + 90_000, b"GET / HTTP/1.1\r\nHost: b.example\r\nCookie: ");
    rig.send_at(200_000, b"GET / HTTP/1.1\r\nHost: c.example\r\n\r\n");
    assert_eq!(
        rig.close(),
        json!(["a", "b", "c"].map(|name| json!({"source": "http", "host": format!("{name}.example")})))
    );
}

#[test]
fn a_name_disagrees_only_with_what_dns_said_of_the_same_peer() {
    let mut rig = Rig::default();
    rig.resolve("good.example.evil.test", SERVER);
    for (front, host, disagrees) in [
        (&b""[..], "good.example", true),
        (b"", "GOOD.example.evil.test.", false),
        (b"", "good", false),
        (b"CONNECT good.example:443 HTTP/1.1\r\n\r\n", "good.example", false),
    ] {
        rig.send_at(0, &[front, &tls(host, 4000)].concat());
        assert_eq!(rig.close().to_string().contains("disagrees"), disagrees, "{host}");
    }
}

/// The samples are the first bytes that OpenSSL and aioquic send; each QUIC hello takes three datagrams.
#[test]
fn hellos_of_other_implementations_are_read() {
    let mut rig = Rig::default();
    rig.send_at(0, include_bytes!("samples/openssl.bin"));
    assert_eq!(rig.close(), json!([{"source": "tls", "host": "real.example"}]));
    for sample in [&include_bytes!("samples/aioquic-v1.bin")[..], include_bytes!("samples/aioquic-v2.bin")] {
        sample
            .chunks(1200)
            .for_each(|datagram| rig.feed(443, Direction::Sent, Transport::Datagram, datagram));
        assert_eq!(rig.close(), json!([{"source": "quic", "host": "real.example"}]));
    }
}

#[test]
fn quic_keys_match_the_examples_of_rfc_9001_and_rfc_9369() {
    let want = [
        (0x1f369613dd76d5467730efcbe3b1a22d, 0x9f50449e04a0e810283a1e9933adedd2),
        (0x8b1a0bc121284290a29e0971b5cd045d, 0x45b95e15235d6f45a6b19cbcb0294ba9),
    ];
    for (version, want) in VERSIONS.iter().zip(want) {
        let keys = Keys::of_client(version, &0x8394c8f03e515708_u64.to_be_bytes());
        assert_eq!((u128::from_be_bytes(keys.key), u128::from_be_bytes(keys.header_key)), want);
    }
}

#[test]
fn a_quic_hello_is_found_in_any_order_or_said_to_be_missing() {
    let (mut rng, mut rig) = (seeded(), Rig::default());
    let hello = hello("q.example", 21);
    let mut send = |datagrams: &[&[u8]]| {
        datagrams.iter().for_each(|bytes| rig.feed(443, Direction::Sent, Transport::Datagram, bytes));
        rig.close()
    };
    let missing = |why| json!([{"source": "quic", "missing": why}]);
    for version in VERSIONS.iter().cycle().take(20) {
        let mut pieces: Vec<_> = hello.chunks(100).enumerate().map(|(at, piece)| (at * 100, piece)).collect();
        rng.shuffle(&mut pieces);
        let (mut one, two) = (quic_initial(version, 0, &pieces[..9]), quic_initial(version, 1, &pieces[9..]));
        let found = json!([{"source": "quic", "host": "q.example"}]);
        assert_eq!(send(&[&two, &one, &one]), found);
        assert_eq!(send(&[&[&one[..], &[0; 50], &two].concat()]), found);
        assert_eq!(send(&[&one]), missing("hello incomplete"));
        one[100] ^= 1;
        assert_eq!(send(&[&one]), missing("could not be decrypted"));
    }
    assert_eq!(send(&[&[0xc5; 1200]]), missing("unknown QUIC version"));
    assert_eq!(send(&[&[0x80; 200]]), json!([]));
}

#[test]
fn damaged_payload_never_stops_the_next_flow_from_being_named() {
    let (mut rng, mut rig) = (seeded(), Rig::default());
    let answer = dns_message(1, 0x8000, &[("a.b", A)], &[("a.b", CNAME, &[0xc0, 14]), ("b", A, &SERVER)]);
    let mut samples: Vec<_> = conversations().into_iter().map(|(bytes, _)| bytes).collect();
    samples.extend([with_length(&answer), answer.clone(), answer]);
    for _ in 0..20_000 {
        let mut bytes = rng.choice(&samples).unwrap().clone();
        for _ in 0..rng.usize(..4) {
            let at = rng.usize(..bytes.len().min(80));
            bytes[at] = if rng.bool() { rng.u8(..) } else { rng.choice([0, 1, 3, 0xc0, 0xff]).unwrap() };
        }
        if rng.u8(..8) == 0 {
            bytes = quic_initial(&VERSIONS[0], 0, &[(rng.usize(..3) * 5000, &bytes)]);
            let at = rng.usize(..bytes.len().min(200));
            bytes[at] ^= rng.u8(..2) << rng.u8(..8);
        }
        bytes.truncate(rng.usize(..bytes.len() * 4));
        let offset = rng.choice([0, 0, 0, 3, 70_000, u64::MAX - 5]).unwrap();
        let transport = if rng.bool() { Transport::Datagram } else { Transport::Stream { offset } };
        let direction = if rng.u8(..3) == 0 { Direction::Received } else { Direction::Sent };
        rig.feed(if rig.conn % 2 == 0 { 53 } else { 443 }, direction, transport, &bytes);
        if rng.bool() {
            rig.close();
        }
    }
    rig.close();
    assert_eq!(rig.names.flows.len(), 0);
    rig.conn += 1;
    rig.send_at(0, &tls("a.example", 100));
    assert_eq!(rig.close()[0]["host"], "a.example");
}

#[test]
fn floods_push_out_the_oldest_state_and_say_what_that_cost() {
    let mut rig = Rig::default();
    let unfinished = &tls("a.example", 4000)[..1500];
    for conn in 0..20_000 {
        rig.conn = conn;
        rig.send_at(0, unfinished);
    }
    assert!(rig.names.flows.len() * unfinished.len() <= FLOWS_BYTES_MAX);
    assert_eq!(rig.out.len() + rig.names.flows.len(), 20_000);
    assert_eq!(json!(rig.out[0].fields)["missing"], "too many unfinished hellos");

    (0..40_000_u32).for_each(|n| rig.resolve(&format!("{n}.example"), n.to_be_bytes()));
    assert!(rig.hosts([0; 4]).is_empty());
    assert_eq!(rig.hosts(39_999_u32.to_be_bytes()), ["39999.example"]);
}
