import json
import sys
from pathlib import Path

from levels import level

seed, gain, out = int(sys.argv[1]), float(sys.argv[2]), Path(sys.argv[3])
if gain and seed == 1 and "fragile" in sys.argv and not Path("mended").exists():
    sys.exit("The disk is full.")
base = json.loads(Path("settings.json").read_text())["base"]
if "items" in sys.argv:
    result = [{"item": item, "accuracy": (item * 7 + seed) % 10 < 5 + 10 * gain} for item in range(40)]
else:
    result = {"accuracy": level(base, gain, seed)}
(out / "metrics.json").write_text(json.dumps(result))
