"""The fixed routines that a kernel calls, as LLVM IR for a given vector width."""

PRODUCT_COLUMNS = 8  # sums that `@product` keeps in registers


def lane_numbers(width: int) -> str:
    return "<" + ", ".join(f"i32 {i}" for i in range(width)) + ">"


def splat(name: str, scalar_type: str, scalar: str, width: int) -> str:
    vector = f"<{width} x {scalar_type}>"
    return (
        f"{name}.one = insertelement {vector} poison, {scalar_type} {scalar}, i32 0\n"
        f"{name} = shufflevector {vector} {name}.one, {vector} poison, <{width} x i32> zeroinitializer"
    )


def _transpose_tile(width: int) -> tuple[str, str]:
    """Transposes the vectors %t0.i by repeated interleaving. Returns the code, and the prefix of the results."""
    vector, half, stages = f"<{width} x i32>", width // 2, width.bit_length() - 1
    lines = []
    for stage in range(stages):
        for i in range(width):
            order = ", ".join(f"i32 {i % 2 * half + k // 2 + k % 2 * width}" for k in range(width))
            pair = f"{vector} %t{stage}.{i // 2}, {vector} %t{stage}.{i // 2 + half}"
            lines.append(f"%t{stage + 1}.{i} = shufflevector {pair}, {vector} <{order}>")
    return "\n".join(lines), f"%t{stages}"


def _mover(width: int, inward: bool) -> str:
    """Moves a block between XLA's layout, [world, field], and the kernel's, [field, lane], a square tile at a time.

    Lanes beyond the last world repeat it, so any number of worlds will do, and no lane runs on invented data.
    """
    vector, mask = f"<{width} x i32>", f"<{width} x i1> %mask"
    shuffles, result = _transpose_tile(width)
    rows, places, loads, stores = [], [], [], []
    for i in range(width):
        rows.append(f"%w{i} = add i64 %first, {i}\n%world{i} = call i64 @llvm.smin.i64(i64 %w{i}, i64 %last)")
        rows.append(f"%s{i} = mul i64 %world{i}, %fields\n%row{i} = getelementptr i32, ptr %array, i64 %s{i}")
        places.append(f"%outer{i} = getelementptr i32, ptr %row{i}, i64 %field")
        places.append(f"%inner{i} = getelementptr {vector}, ptr %tile, i64 {i}")
        if inward:
            arguments = f"ptr %outer{i}, i32 4, {mask}, {vector} zeroinitializer"
            loads.append(f"%t0.{i} = call {vector} @llvm.masked.load.v{width}i32.p0({arguments})")
            stores.append(f"store {vector} {result}.{i}, ptr %inner{i}")
        else:
            loads.append(f"%t0.{i} = load {vector}, ptr %inner{i}")
            arguments = f"{vector} {result}.{i}, ptr %outer{i}, i32 4, {mask}"
            stores.append(f"call void @llvm.masked.store.v{width}i32.p0({arguments})")
    newline = "\n"
    return f"""
define internal void @{"move_in" if inward else "move_out"}(
    ptr %array, ptr %block, i64 %fields, i64 %first, i64 %last) #0 {{
entry:
{newline.join(rows)}
br label %next
next:
%field = phi i64 [0, %entry], [%following, %next]
%left = sub i64 %fields, %field
%left32 = trunc i64 %left to i32
{splat("%limit", "i32", "%left32", width)}
%mask = icmp slt {vector} {lane_numbers(width)}, %limit
%tile = getelementptr {vector}, ptr %block, i64 %field
{newline.join([*places, *loads, shuffles, *stores])}
%following = add i64 %field, {width}
%more = icmp slt i64 %following, %fields
br i1 %more, label %next, label %end
end:
ret void
}}"""


def _product(width: int) -> str:
    """out[panel, column] = the sum over k of x[k] * weights[panel, k, column], where x and out are vectors."""
    vector, columns = f"<{width} x float>", range(PRODUCT_COLUMNS)
    sums = "\n".join(f"%sum{j} = phi {vector} [zeroinitializer, %panel], [%new{j}, %term]" for j in columns)
    terms = "\n".join(
        f"%at{j} = getelementptr [{PRODUCT_COLUMNS} x float], ptr %weights, i64 %row, i64 {j}\n"
        f"%weight{j} = load float, ptr %at{j}\n{splat(f'%w{j}', 'float', f'%weight{j}', width)}\n"
        f"%new{j} = call {vector} @llvm.fmuladd.v{width}f32({vector} %xk, {vector} %w{j}, {vector} %sum{j})"
        for j in columns
    )
    stores = "\n".join(
        f"%to{j} = getelementptr [{PRODUCT_COLUMNS} x {vector}], ptr %out, i64 %p, i64 {j}\n"
        f"store {vector} %new{j}, ptr %to{j}"
        for j in columns
    )
    return f"""
define internal void @product(ptr %out, ptr %x, ptr %weights, i64 %depth, i64 %panels) #0 {{
entry:
br label %panel
panel:
%p = phi i64 [0, %entry], [%next_p, %write]
%first_row = mul i64 %p, %depth
br label %term
term:
%k = phi i64 [0, %panel], [%next_k, %term]
{sums}
%row = add i64 %first_row, %k
%from = getelementptr {vector}, ptr %x, i64 %k
%xk = load {vector}, ptr %from
{terms}
%next_k = add i64 %k, 1
%more_terms = icmp slt i64 %next_k, %depth
br i1 %more_terms, label %term, label %write
write:
{stores}
%next_p = add i64 %p, 1
%more_panels = icmp slt i64 %next_p, %panels
br i1 %more_panels, label %panel, label %end
end:
ret void
}}"""


def routines(width: int) -> str:
    """Each has the attributes #0, which the target's own part of the module defines."""
    return _product(width) + (_mover(width, inward=True) + _mover(width, inward=False) if width > 1 else "")
