"""Columns, which arrive as NumPy or Arrow arrays, as numbers, Arrow arrays and label codes."""

import zlib
from typing import Any

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.block import UNLABELLED
from daskgmm.sources.dataset import Field
from daskgmm.sources.options import as_number


def arrow_field(name: str, type: Any, sample: Any = None) -> Field:
    """The field for an Arrow type. A list's length is not always in its type, so `sample()` gives some values."""
    import pyarrow as pa

    types = pa.types
    type = type.value_type if types.is_dictionary(type) else type
    if types.is_integer(type) or types.is_floating(type) or types.is_boolean(type):
        sign = "f" if types.is_floating(type) else "i" if types.is_signed_integer(type) else "u"
        return Field(name, "number", np.dtype(f"{sign}{max(1, type.bit_width // 8)}"))
    if types.is_decimal(type) or types.is_null(type):
        return Field(name, "number")
    if types.is_string(type) or types.is_large_string(type) or types.is_string_view(type):
        return Field(name, "text")
    if types.is_temporal(type):
        return Field(name, "date")
    if sample and (_is_vector(type) or _is_list(type)):
        item = arrow_field(name, (type["values"].type if _is_vector(type) else type).value_type)
        width = item.kind == "number" and (getattr(type, "list_size", None) or vector_length(sample()))
        if width:
            return item._replace(parts=tuple(f"{name}[{index}]" for index in range(width)))
    return Field(name, "other")


def _is_list(type: Any) -> bool:
    import pyarrow as pa

    return pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type)


def _is_vector(type: Any) -> bool:
    """Spark ML's vector. A dense one has only `values`, and a sparse one has its `size` and their `indices` too."""
    names = {type.field(index).name for index in range(type.num_fields)}
    return names == {"type", "size", "indices", "values"} and _is_list(type["values"].type)


def vector_length(values: Any) -> int:
    """The longest of some lists or vectors."""
    return int(_lengths(values).max(initial=0))


def _lengths(values: Any) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    if not _is_vector(values.type):
        return np.asarray(pc.list_value_length(values).fill_null(0))
    sizes = pc.struct_field(values, "size").cast(pa.int64()).fill_null(0)
    return np.where(_is_sparse(values), sizes, _lengths(pc.struct_field(values, "values")))


def _is_sparse(vectors: Any) -> np.ndarray:
    import pyarrow.compute as pc

    return np.asarray(pc.equal(pc.struct_field(vectors, "type"), 0).fill_null(False))


def to_numpy(values: Any, field: Field) -> np.ndarray:
    """Numbers of shape (n,), or (n, parts), with NaN for null. No copy is made where none is needed."""
    if isinstance(values, np.ndarray):
        return values[:, None] if field.parts and values.ndim == 1 else values
    if hasattr(values, "chunks"):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return _flat_numbers(values) if field.parts is None else _list_numbers(values, field)


def _flat_numbers(values: Any) -> np.ndarray:
    import pyarrow as pa

    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # Arrow's direct cast is not correctly rounded.
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        values = values.cast(pa.float64())
    return values.to_numpy(zero_copy_only=False)


def _list_numbers(lists: Any, field: Field) -> np.ndarray:
    width = len(field.features)
    if lists.null_count == len(lists):  # A frame's partition with no list in it has no list type either.
        return np.full((len(lists), width), np.nan)
    lengths = _lengths(lists)
    if (ragged := lengths[(lengths != width) & (lengths != 0)]).size:
        raise InputError(
            f"column {field.name!r} holds lists of {ragged[0]} and of {width} numbers: "
            "give them one length, or leave it out with --exclude"
        )
    if _is_vector(lists.type):
        return _vector_numbers(lists, field)
    present = _flat_numbers(lists.flatten()).reshape(-1, width)
    if len(present) == len(lists):
        return present
    rows = np.full((len(lists), width), np.nan, np.promote_types(present.dtype, np.float32))
    rows[lengths > 0] = present
    return rows


def _vector_numbers(vectors: Any, field: Field) -> np.ndarray:
    import pyarrow.compute as pc

    sparse = _is_sparse(vectors)
    values = pc.struct_field(vectors, "values")
    rows = np.zeros((len(vectors), len(field.features)))
    rows[~sparse] = _list_numbers(values.filter(~sparse), field)
    if sparse.any():
        indices = pc.struct_field(vectors, "indices").filter(sparse)
        owners = np.repeat(np.flatnonzero(sparse), _lengths(indices))
        rows[owners, indices.flatten().to_numpy()] = _flat_numbers(values.filter(sparse).flatten())
    return rows


def to_arrow(values: Any) -> Any:
    """An Arrow array of the same type; a NumPy array's NaN becomes null."""
    import pyarrow as pa

    if not isinstance(values, np.ndarray):
        return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(to_arrow(values.ravel()), values.shape[1])
    if values.dtype.kind in "ST":
        return pa.array(values.astype(object), pa.string())
    return pa.array(values if values.dtype.isnative else values.astype(values.dtype.newbyteorder()), from_pandas=True)


def plain(values: Any) -> Any:
    """An Arrow array that every compute function takes, with null for NaN."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values = to_arrow(values)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_string_view(values.type):
        return values.cast(pa.large_string())
    if pa.types.is_decimal(values.type) or pa.types.is_float16(values.type) or pa.types.is_null(values.type):
        values = pa.array(_flat_numbers(values).astype(np.float64))
    return pc.if_else(pc.is_nan(values), None, values) if pa.types.is_floating(values.type) else values


def encode_labels(values: Any, unlabeled: Any) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Each row's index among the sorted label values, and those values."""
    import pyarrow as pa

    try:
        values = plain(values)
        encoded = (values.cast(pa.string()) if pa.types.is_temporal(values.type) else values).dictionary_encode()
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"labels must be all text or all numbers: {error}") from None
    found = encoded.dictionary.to_pylist()
    classes = tuple(sorted(value for value in found if not _same(value, unlabeled)))
    index = {value: code for code, value in enumerate(classes)}
    codes = np.array([*(index.get(value, UNLABELLED) for value in found), UNLABELLED], np.int32)
    return codes[encoded.indices.fill_null(-1).to_numpy()], classes


def encode_groups(values: Any) -> np.ndarray:
    """(n,) float64 that are equal where the values are, in whichever block. Gaps are NaN, and make one group.

    Two texts may share a checksum, which only holds them out together.
    """
    import pyarrow as pa

    try:
        values = plain(values)
        if arrow_field("", values.type).kind == "number":
            return _flat_numbers(values).astype(np.float64)
        encoded = values.dictionary_encode()
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"groups must be all text, all numbers or all dates: {error}") from None
    checksums = [zlib.crc32(str(value).encode()) for value in encoded.dictionary.to_pylist()]
    return np.array([*checksums, np.nan])[encoded.indices.fill_null(-1).to_numpy()]


def _same(label: Any, marker: Any) -> bool:
    """The marker may be text from the command line while the labels are numbers."""
    if marker is None:
        return False
    return str(label) == str(marker) or (not isinstance(label, str) and label == as_number(marker))
