"""Signatures over SHA256SUMS, made and checked by OpenSSH. There is no cryptography of our own."""

import subprocess
import tempfile
from pathlib import Path

from qualification.core.findings import Finding
from qualification.evidence import rules
from qualification.evidence.seal import SIGNATURE, SUMS
from qualification.io import atomic
from qualification.io.messages import InputError
from qualification.io.text import MIB, open_regular, read_bytes, read_text

NAMESPACE = "qualify-evidence"
SECONDS = 120


def _ssh_keygen(*arguments: str | Path, message: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        argv = ["ssh-keygen", "-Y", *map(str, arguments)]
        return subprocess.run(argv, input=message, capture_output=True, timeout=SECONDS, check=False)
    except FileNotFoundError:
        raise InputError("signatures need OpenSSH's ssh-keygen, which is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"ssh-keygen did not answer within {SECONDS} s; is it waiting for a passphrase?") from None


def _signature(message: bytes, key: Path) -> bytes:
    # Through pipes, because ssh-keygen exits 0 and keeps the old signature when its output file exists.
    done = _ssh_keygen("sign", "-f", key.absolute(), "-n", NAMESPACE, message=message)
    if done.returncode or not done.stdout.startswith(b"-----BEGIN SSH SIGNATURE-----"):
        raise InputError(f"{key}: cannot sign with it: {' '.join(done.stderr.decode(errors='replace').split()[-24:])}")
    return done.stdout


def check_key(key: Path) -> None:
    """Finds a bad key before a run rather than after it."""
    open_regular(key).close()
    _signature(b"not a checksum list", key)


def sign(root: Path, key: Path) -> None:
    atomic.write(root / SIGNATURE, _signature((root / SUMS).read_bytes(), key), durable=True)


def check(root: Path, signers: Path) -> str | Finding:
    """The allowed signer who signed this bundle, or why there is none."""
    allowed = read_text(signers, 16 * MIB)
    if not (root / SIGNATURE).is_file():
        return rules.UNSIGNED(SIGNATURE, "the bundle is not signed", expected=f"a signer from {signers}")
    message = read_bytes(root / SUMS, 256 * MIB)
    with tempfile.TemporaryDirectory() as folder:
        clean = Path(folder, "signers")  # OpenSSH would take a byte-order mark for part of a name.
        clean.write_text(allowed + "\n", encoding="utf-8")
        common = ("-f", clean, "-s", (root / SIGNATURE).absolute())
        names = _ssh_keygen("find-principals", *common).stdout.decode(errors="replace").splitlines()
        for name in names:
            if _ssh_keygen("verify", *common, "-I", name, "-n", NAMESPACE, message=message).returncode == 0:
                return name
    if names:
        return rules.BAD_SIGNATURE(SIGNATURE, f"not a valid signature of this seal by {names[0]}")
    return rules.FOREIGN_SIGNATURE(SIGNATURE, f"not signed by any key in {signers}")
