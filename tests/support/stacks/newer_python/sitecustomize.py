"""NeMo RL asks for Python 3.13. On 3.11, pydantic accepts only the TypedDict that 3.12 took into the standard library."""

import sys
import typing

if sys.version_info < (3, 12):
    import typing_extensions

    typing.TypedDict = typing_extensions.TypedDict
