"""Build the JSON Schema of space files, for editors.

Write it with `python -m tuner.space.schema > search_spaces/space.schema.json`.
"""

import json
from typing import Any

from tuner.space.spec import Spec


def schema() -> dict[str, Any]:
    made = Spec.model_json_schema()
    keys = made["properties"]
    # What the loader takes besides, and turns into the model's own form.
    keys["config"]["type"] = ["object", "string"]
    for name in ("asha", "confirm", "hydra", "pilot"):
        keys[name]["anyOf"].append({"type": "boolean"})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | made | {"title": "tuner space file"}


if __name__ == "__main__":
    print(json.dumps(schema(), indent=1))
