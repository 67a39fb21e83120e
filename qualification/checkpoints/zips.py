"""The members of a zip or tar archive, as spans. Stored members are read in place; compressed ones spill to a temporary file."""

import shutil
import struct
import tarfile
import tempfile
import zipfile

from qualification.checkpoints.spans import BLOCK, Malformed, Span

MAGIC, TAR_MAGIC = b"PK\x03\x04", b"ustar"
FREE_INFLATION, INFLATION_RATIO = 256 << 20, 100


def data_offset(archive: Span, member: zipfile.ZipInfo) -> int:
    header = archive.part(member.header_offset, 30).read()
    if not header.startswith(MAGIC):
        raise Malformed(f"the zip member {member.filename} has no header")
    return member.header_offset + 30 + int(sum(struct.unpack("<HH", header[26:])))


def members(archive: Span) -> dict[str, Span]:
    with archive.open() as file:
        try:
            zipped = zipfile.ZipFile(file)
        except zipfile.BadZipFile:
            raise Malformed("truncated or corrupt: it starts as a zip archive but has no valid directory") from None
        listed = [member for member in zipped.infolist() if not member.filename.endswith("/")]
        if len({member.filename for member in listed}) != len(listed):
            raise Malformed("the archive has two members of one name")
        packed = [member for member in listed if member.compress_type != zipfile.ZIP_STORED]
        if any(member.compress_type != zipfile.ZIP_DEFLATED for member in packed):
            raise Malformed("the archive is compressed with another method than deflate")
        if sum(member.file_size for member in listed) > FREE_INFLATION + INFLATION_RATIO * archive.length:
            raise Malformed(f"the archive inflates to more than the limit of {INFLATION_RATIO} times its size")
        found = _inflate(zipped, packed) if packed else {}
        for member in listed:
            if member.filename not in found:
                found[member.filename] = archive.part(data_offset(archive, member), member.file_size)
        return found


def _inflate(zipped: zipfile.ZipFile, packed: list[zipfile.ZipInfo]) -> dict[str, Span]:
    # The spans keep the file alive, and it is deleted with the last of them.
    spill = tempfile.NamedTemporaryFile(prefix="qualify-inflated-")  # noqa: SIM115
    found = {}
    for member in packed:
        start = spill.tell()
        with zipped.open(member) as source:
            shutil.copyfileobj(source, spill, BLOCK)
        found[member.filename] = Span(spill.name, start, spill.tell() - start, spill)
    spill.flush()
    return found


def tar_members(archive: Span) -> dict[str, Span]:
    """A later member replaces an earlier one of its name, as it does when unpacked."""
    with archive.open() as file, tarfile.open(fileobj=file, mode="r:") as tar:
        listed = [member for member in tar if not member.isdir()]
    if any(member.issparse() for member in listed):
        raise Malformed("the archive has a sparse file, which cannot be read")
    return {
        member.name.removeprefix("./"): (
            archive.part(member.offset_data, member.size) if member.isfile() else Span.of(member.linkname.encode())
        )
        for member in listed
    }
