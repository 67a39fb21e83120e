"""Installs tiny distributions by writing what pip would have written."""

import base64
import hashlib
import json


def install(site, name, version, files=None, requires=(), direct_url=None, headers=""):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    files = {f"{name.replace('-', '_')}/__init__.py": ""} if files is None else dict(files)
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}{headers}"
    files[f"{info}/INSTALLER"] = "pip\n"
    if direct_url:
        files[f"{info}/direct_url.json"] = json.dumps(direct_url)
    rows = [f"{info}/RECORD,,\n"]
    for path, content in files.items():
        data = content if isinstance(content, bytes) else content.encode()
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(data)
        rows.append(
            f"{path},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"
        )
    (site / info / "RECORD").write_text("".join(rows))
