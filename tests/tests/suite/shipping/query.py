"""Prints the query's rows for each destination as a JSON line: `query.py VIEW QUERY DESTINATION...`."""

import importlib
import json
import sys
from pathlib import Path

view, query, *destinations = sys.argv[1:]
# By name, since only the tests' own environment has it.
session = importlib.import_module("chdb.session").Session()
session.query("SET output_format_json_quote_64bit_integers = 0")
session.query(view)
for destination in destinations:
    answer = session.query(Path(query).read_text(), "JSONCompact", params={"destination": destination})
    print(json.dumps(json.loads(answer.bytes())["data"]))
