from pathlib import Path

Path("tests.yaml").write_text("tests: [{name: quick, assertions: [{type: no_failures}]}]")
