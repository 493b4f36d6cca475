"""The solver's step for GPUs. CloudRudderThermal's `lattice` folder explains it.

Triton compiles these from their source, and reads their annotations itself.
"""

import triton
import triton.language as tl

SOLID, INTAKE = tl.constexpr(1), tl.constexpr(1 << 19)
HEAT, SLOTS = tl.constexpr(19), tl.constexpr(26)


@triton.jit
def _arrivals(
    own: tl.tensor,
    flags: tl.tensor,
    slot: tl.tensor,
    offset: tl.tensor,
    kind: tl.constexpr,
    pair: tl.constexpr,
    is_far: tl.constexpr,
) -> tuple:
    """The sum of two opposite populations, and their difference."""
    forth, back = own + (kind + 2 * pair - 1) * slot, own + (kind + 2 * pair) * slot
    is_air = (flags & SOLID) == 0
    forth_is_far = ((flags >> (2 * pair - 1)) & 1) != is_far
    back_is_far = ((flags >> (2 * pair)) & 1) != is_far
    ahead = tl.load(forth + tl.where(forth_is_far, slot - offset, 0), is_air, 0.0)
    behind = tl.load(back + tl.where(back_is_far, offset - slot, 0), is_air, 0.0)
    return ahead + behind, ahead - behind


@triton.jit
def _depart(
    own: tl.tensor,
    is_air: tl.tensor,
    slot: tl.tensor,
    offset: tl.tensor,
    kind: tl.constexpr,
    pair: tl.constexpr,
    is_far: tl.constexpr,
    even: tl.tensor,
    odd: tl.tensor,
) -> None:
    forth, back = own + (kind + 2 * pair - 1) * slot, own + (kind + 2 * pair) * slot
    tl.store(forth + is_far * (slot - offset), even - odd, is_air)
    tl.store(back + is_far * (offset - slot), even + odd, is_air)


@triton.jit
def _relaxed(
    total: tl.tensor,
    difference: tl.tensor,
    speed: tl.tensor,
    push: tl.tensor,
    level: tl.tensor,
    rate: tl.tensor,
    weight: tl.constexpr,
) -> tuple:
    """The even and the odd part of a pair of flow populations after the collision."""
    kept = 0.5 - 0.5 * rate
    even = kept * total + weight * rate * (level + 4.5 * speed * speed)
    return even, kept * difference + 3 * weight * (rate * speed + push)


@triton.jit
def _cells(block: tl.constexpr) -> tl.tensor:
    """This program's. In 64 bits, since 83 million cells have more than 2^31 populations."""
    return tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)


@triton.jit(do_not_specialize=["now"])
def update_cells(
    slots: tl.tensor,
    all_flags: tl.tensor,
    alarm: tl.tensor,
    now: int,
    slot: int,
    row: int,
    plane: int,
    viscosity: float,
    diffusivity: float,
    smagorinsky: float,
    buoyancy: float,
    is_far: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """`now` counts pairs of steps. `alarm` keeps the one in which the flow got faster than sound.

    Later pairs change nothing, so the place can still be found when the second is over.
    """
    cell, slot = _cells(block), tl.cast(slot, tl.int64)
    flags, own = tl.load(all_flags + cell) | tl.where(tl.load(alarm) < now, SOLID, 0), slots + cell
    is_air = (flags & SOLID) == 0
    offsets = (1, row, plane, 1 + row, 1 - row, 1 + plane, 1 - plane, row + plane, row - plane)

    rest, heat_rest = tl.load(own, is_air, 0.0), tl.load(own + HEAT * slot, is_air, 0.0)
    s1, d1 = _arrivals(own, flags, slot, offsets[0], 0, 1, is_far)
    s2, d2 = _arrivals(own, flags, slot, offsets[1], 0, 2, is_far)
    s3, d3 = _arrivals(own, flags, slot, offsets[2], 0, 3, is_far)
    s4, d4 = _arrivals(own, flags, slot, offsets[3], 0, 4, is_far)
    s5, d5 = _arrivals(own, flags, slot, offsets[4], 0, 5, is_far)
    s6, d6 = _arrivals(own, flags, slot, offsets[5], 0, 6, is_far)
    s7, d7 = _arrivals(own, flags, slot, offsets[6], 0, 7, is_far)
    s8, d8 = _arrivals(own, flags, slot, offsets[7], 0, 8, is_far)
    s9, d9 = _arrivals(own, flags, slot, offsets[8], 0, 9, is_far)
    hs1, hd1 = _arrivals(own, flags, slot, offsets[0], HEAT, 1, is_far)
    hs2, hd2 = _arrivals(own, flags, slot, offsets[1], HEAT, 2, is_far)
    hs3, hd3 = _arrivals(own, flags, slot, offsets[2], HEAT, 3, is_far)

    density = rest + s1 + s2 + s3 + s4 + s5 + s6 + s7 + s8 + s9
    u, v, w = d1 + d4 + d5 + d6 + d7, d2 + d4 - d5 + d8 + d9, d3 + d6 - d7 + d8 - d9
    temperature, speed = heat_rest + hs1 + hs2 + hs3, u * u + v * v + w * w
    lift, pressure = buoyancy * temperature, density * (1 / 3)
    tl.store(alarm + 0 * cell, now, speed > 1 / 3)

    pxx = s1 + s4 + s5 + s6 + s7 - pressure - u * u
    pyy = s2 + s4 + s5 + s8 + s9 - pressure - v * v
    pzz = s3 + s6 + s7 + s8 + s9 - pressure - w * w
    pxy, pxz, pyz = s4 - s5 - u * v, s6 - s7 - u * w, s8 - s9 - v * w
    stress = tl.sqrt(pxx * pxx + pyy * pyy + pzz * pzz + 2 * (pxy * pxy + pxz * pxz + pyz * pyz))
    mixing = 18 * smagorinsky * smagorinsky * stress
    eddies = (tl.sqrt(viscosity * viscosity + mixing) - viscosity) * (1 / 6)

    rate, level = 1 / (0.5 + 3 * (viscosity + eddies)), density - 1.5 * speed
    tl.store(own, (1 - rate) * rest + rate * level * (1 / 3), is_air)
    sums, differences = (s1, s2, s3, s4, s5, s6, s7, s8, s9), (d1, d2, d3, d4, d5, d6, d7, d8, d9)
    speeds = (u, v, w, u + v, u - v, u + w, u - w, v + w, v - w)
    drag = tl.where((flags & INTAKE) != 0, tl.sqrt(speed), 0.0)
    x, y, z = -drag * u, -drag * v, lift - drag * w
    pushes = (x, y, z, x + y, x - y, x + z, x - z, y + z, y - z)
    for i in tl.static_range(9):
        even, odd = _relaxed(
            sums[i], differences[i], speeds[i], pushes[i], level, rate, 1 / 18 if i < 3 else 1 / 36
        )
        _depart(own, is_air, slot, offsets[i], 0, i + 1, is_far, even, odd)

    rate = 1 / (0.5 + 4 * (diffusivity + eddies * (1 / 0.9)))
    part, kept = rate * temperature * (1 / 8), 0.5 - 0.5 * rate
    tl.store(own + HEAT * slot, (1 - rate) * heat_rest + 2 * part, is_air)
    heats, fluxes = (hs1, hs2, hs3), (hd1, hd2, hd3)
    carriers = (u + 0.5 * x, v + 0.5 * y, w + 0.5 * z)
    for i in tl.static_range(3):
        even, odd = kept * heats[i] + part, kept * fluxes[i] + 4 * part * carriers[i]
        _depart(own, is_air, slot, offsets[i], HEAT, i + 1, is_far, even, odd)


@triton.jit
def take_moments(
    slots: tl.tensor,
    all_flags: tl.tensor,
    weights: tl.tensor,
    moments: tl.tensor,
    slot: int,
    count: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """`weights @ slots` in the air. PyTorch's own product may be set to round to 10 bits (TF32)."""
    cell, slot = _cells(block), tl.cast(slot, tl.int64)
    is_air, row = (tl.load(all_flags + cell) & SOLID) == 0, tl.arange(0, 8)[:, None]
    total = tl.zeros([8, block], tl.float32)
    for i in tl.static_range(SLOTS):
        populations = tl.load(slots + i * slot + cell, is_air, 0.0)
        total += tl.load(weights + row * SLOTS + i, row < count, 0.0) * populations[None, :]
    tl.store(moments + row * slot + cell[None, :], total, row < count)


@triton.jit
def pass_through_devices(
    slots: tl.tensor,
    slot: int,
    starts: tl.tensor,
    cells: tl.tensor,
    shares: tl.tensor,
    settings: tl.tensor,
    flows: tl.tensor,
    temperatures: tl.tensor,
    sums: tl.tensor,
    count: int,
    progress: float,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Reads the intakes' pieces, which begin at `starts`, and sets each device's flow and outlet.

    `settings` has rows of the flows at the start and the end of the second, the part of the
    intake's temperature that an outlet keeps, and what it adds. `temperatures` has the outlets and
    then the pieces. `sums` gains the intakes' temperatures, the outlets', and the heat taken out.
    """
    device = tl.program_id(0) * block + tl.arange(0, block)
    exists, slot = device < count, tl.cast(slot, tl.int64)
    first, stop = tl.load(starts + device, exists, 0), tl.load(starts + device + 1, exists, 0)
    piece, intake = first[:, None] + tl.arange(0, width)[None, :], tl.zeros([block], tl.float64)
    left = tl.max(stop - first)
    while left > 0:
        is_own = piece < stop[:, None]
        heat = slots + HEAT * slot + tl.load(cells + piece, is_own, 0)
        reading = tl.load(heat, is_own, 0.0)
        for i in tl.static_range(1, 7):
            reading += tl.load(heat + i * slot, is_own, 0.0)
        tl.store(temperatures + count + piece, reading, is_own)
        intake -= tl.sum(tl.load(shares + piece, is_own, 0.0) * reading, 1)
        piece, left = piece + width, left - width
    own = settings + device
    before, after = tl.load(own, exists), tl.load(own + count, exists)
    flow = before + progress * (after - before)
    outlet = tl.load(own + 2 * count, exists) * intake + tl.load(own + 3 * count, exists)
    tl.store(flows + device, flow, exists)
    tl.store(temperatures + device, outlet, exists)
    terms = (intake, outlet, flow * (intake - outlet))
    for i in tl.static_range(3):
        total = sums + i * count + device
        tl.store(total, tl.load(total, exists) + terms[i], exists)


@triton.jit(do_not_specialize=["now"])
def apply_links(
    slots: tl.tensor,
    targets: tl.tensor,
    weights: tl.tensor,
    devices: tl.tensor,
    sources: tl.tensor,
    flows: tl.tensor,
    temperatures: tl.tensor,
    alarm: tl.tensor,
    now: int,
    count: int,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Adds to each target a sum over the pieces of its face. A source of -1 is air and no heat."""
    link = tl.program_id(0) * block + tl.arange(0, block)
    exists = link < tl.where(tl.load(alarm) < now, 0, count)
    entry, is_own = link[:, None] * width + tl.arange(0, width)[None, :], exists[:, None]
    source = tl.load(sources + entry, is_own, -1)
    flow = tl.load(weights + entry, is_own, 0.0) * tl.load(
        flows + tl.load(devices + entry, is_own, 0)
    )
    amount = tl.sum(flow * tl.load(temperatures + source, source >= 0, 1.0), 1)
    target = slots + tl.load(targets + link, exists, 0)
    tl.store(target, tl.load(target, exists) + amount.to(tl.float32), exists)
