import re
from pathlib import Path

# Save the files that the page tells its reader to write.
page = (Path("examples").resolve().parent / "docs/bundles.md").read_text(encoding="utf-8")
for name, content in re.findall(r"`(stock\.agent/\S+)`.*?```json\n(.*?)```", page, re.S):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content, encoding="utf-8")
