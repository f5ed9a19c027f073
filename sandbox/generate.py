"""Writes the files that are made from the models. A test fails when they are out of date."""

import json
from pathlib import Path

from pulsegate.kube.crds import manifests
from pulsegate.protocols.native import openapi
from sandbox import ROOT


def generated_files() -> dict[Path, str]:
    files = {ROOT / "docs" / "openapi.json": json.dumps(openapi.document(), indent=2) + "\n"}
    for name, text in manifests().items():
        # A chart can read no file outside itself.
        files[ROOT / "crds" / name] = files[ROOT / "charts/pulsegate/generated" / name] = text
    return files


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
