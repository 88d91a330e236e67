"""The arithmetic of a solve inside a graph, written for Numba.

Between the jumps and kinks, a trapezoid rule in t covers u = centre + width · sinh(t), where u is
x freed of its bounds. The rule moves onto the tilted mass and doubles until it vouches for itself.
If it cannot, the caller falls back on the adaptive solver, which can also say why.
"""

from typing import NamedTuple

import numpy as np

from pymc_maxent.solvers.dual import Array, Nodes, Targets, dot, extremes, tilt_nodes, write
from pymc_maxent.solvers.newton import CONVERGED, inverse_hessian, minimise_on_nodes

DONE, AGAIN, FAILED = range(3)
FIRST_COUNT, FIRST_REACH, MAX_COUNT, MAX_INTEGERS = 81, 3.6, 6000, 50_000
# The rule of twice the step may be this far off, as halving the step squares the error.
COARSE_ERROR, AT_ENDS, UNSEEN = 3e-6, 1e-9, -25.0
PROBES = 8  # far beyond each rule, to see that the tilt stays integrable
# On the integers, probes run from 5 rule lengths away to 7e7, by factors of 3 ** 5.
PROBE_POWER, PROBE_UNIT = 5, 1 / 50
INTEGER_WIDTHS = 5  # on each side of the centre, in the first rule
STEEP = 3.0  # nats between neighbours, beyond which a peak may hide between them
LONGER = 1.7  # the growth of a rule whose ends carry mass
# A frame spans 1.1 times the middle 68% of its mass. It has moved much if its centre shifts by
# this share of its width, or its width changes by this factor.
LOW_MARK, MARK_STEP, MARGIN, SHIFTED, RESCALED = 0.16, 0.34, 1.1, 0.3, 1.4
# Floats: a value whose square is finite, a drop that exp makes 0, and the least that it does not.
LARGEST, WEIGHTLESS, LEAST_EXPONENT = 1e140, 800.0, -700.0
NEGLIGIBLE_WEIGHT = 1e-25  # in a derivative
COUNT, REACH, IS_DISCRETE = range(3)  # the entries of `Trapezoid.size`
LOW, HIGH, CENTRE, WIDTH = range(4)  # and of each frame


class Trapezoid(NamedTuple):
    """What the rounds of one solve change."""

    frames: Array
    """For each segment: its ends, and the centre and width in u. A width of 0 leaves it out."""
    size: Array
    """The nodes per segment, their reach in t, and 1 on the integers."""


def to_x(u: float, low: float, high: float) -> tuple[float, float]:
    """The point of a segment at u, and log dx/du."""
    if low == -np.inf and high == np.inf:
        return u, 0.0
    if low == -np.inf or high == np.inf:
        return (low + np.exp(u) if high == np.inf else high - np.exp(u)), u
    share = 1 / (1 + np.exp(abs(u)))
    x = low + (high - low) * share if u < 0 else high - (high - low) * share
    return x, np.log((high - low) * share * (1 - share))


def begin(start: Array, edges: Array) -> Trapezoid:
    """Sort the edges into segments. `start` has the outer bounds, a flag, and first frames."""
    frames, size = np.zeros((len(edges) + 1, 4)), np.zeros(3)
    size[COUNT], size[REACH], size[IS_DISCRETE] = FIRST_COUNT, FIRST_REACH, start[2]
    low, row = start[0], 0
    while low < start[1]:
        high = start[1]
        for edge in edges:
            high = edge if low < edge < high and start[2] == 0 else high
        frames[row, LOW], frames[row, HIGH] = low, high
        frames[row, CENTRE], frames[row, WIDTH] = start[3 + 2 * row], start[4 + 2 * row]
        low, row = high, row + 1
    if start[2] == 1:
        size[COUNT] = min(max(FIRST_COUNT, 2 * int(INTEGER_WIDTHS * start[4]) + 1), MAX_INTEGERS)
    return Trapezoid(frames, size)


def lay(rule: Trapezoid, jumps: Array) -> Array:
    """x and the log of its weight: each live segment's nodes and probes, then two per jump."""
    count, reach, live = int(rule.size[COUNT]), rule.size[REACH], 0
    for frame in rule.frames:
        live += frame[WIDTH] > 0
    laid, i = np.zeros((2, live * (count + PROBES) + 2 * len(jumps))), 0
    step = 2 * reach / (count - 1)
    for frame in rule.frames:
        low, high, centre, width = frame[LOW], frame[HIGH], frame[CENTRE], frame[WIDTH]
        growth, factor = np.exp(-reach), np.exp(step)
        is_open = low == -np.inf and high == np.inf
        for k in range(count + PROBES if width > 0 else 0):
            side = 1 - 2 * ((k - count) % 2)
            far = 3.0 ** (1 + (k - count) // 2) if k >= count else 0.0
            if rule.size[IS_DISCRETE]:
                first = max(low - 1, np.floor(centre) - count // 2)
                probe = np.floor(centre + side * count * PROBE_UNIT * far**PROBE_POWER)
                laid[0, i] = first + k if k < count else probe
            elif k < count:
                laid[0, i], jacobian = to_x(centre + width * (growth - 1 / growth) / 2, low, high)
                laid[1, i] = jacobian + np.log(width * step * (growth + 1 / growth) / 2)
            else:
                end = width * np.sinh(reach)
                offset = end * np.exp(far) if is_open else end + 2 * far
                laid[0, i], laid[1, i] = to_x(centre + side * offset, low, high)
                laid[1, i] += np.log(offset)
            if not rule.size[IS_DISCRETE] and not low < laid[0, i] < high:
                laid[1, i] = -np.inf
            growth, i = growth * factor, i + 1
    beside(jumps, laid[0, i:])
    return laid


def beside(jumps: Array, x: Array) -> None:
    """Write a point just below and just above each jump."""
    for k in range(2 * len(jumps)):
        x[k] = jumps[k // 2] + (2 * (k % 2) - 1) * (1e-13 * abs(jumps[k // 2]) + 1e-14)


def review(
    rule: Trapezoid, laid: Array, rows: Array, goal: Array, lam: Array
) -> tuple[int, float, Array, Array]:
    """Solve on the nodes and judge them; update `lam`, and `rule` if another round may help.

    `rows` is the log prior above the features. `goal` is λ, or the three parts of the targets.
    Returns the verdict, log Z, the weights and the whitener.
    """
    m, n, count = len(lam), laid.shape[1], int(rule.size[COUNT])
    stride = count + PROBES
    nodes, valid, last = Nodes(np.zeros((m, n)), np.zeros(n)), np.zeros(n), -1
    for i in range(n):
        valid[i] = abs(rows[0, i] + laid[1, i]) < np.inf
        for j in range(m):
            valid[i] *= abs(rows[1 + j, i]) < LARGEST
        if valid[i] and i % stride < count and i < n - n % stride and last < 0:
            last = i
    whitener = np.zeros((m, m))
    if last < 0:
        return FAILED, 0.0, valid, whitener
    for i in range(n):  # a node that does not count is a weightless copy of one that does
        counts = valid[i] and i % stride < count and i < n - n % stride
        last = i if counts else last
        nodes.log_weights[i] = rows[0, last] + laid[1, last] - (0.0 if counts else WEIGHTLESS)
        for j in range(m):
            nodes.f[j, i] = rows[1 + j, last]

    found, converged = lam, True
    if len(goal) > m:
        targets = Targets(goal[:m], goal[m : 2 * m], goal[2 * m :], np.zeros(m))
        end = minimise_on_nodes(nodes, targets, lam)
        found, converged, whitener = end.lam, end.status == CONVERGED, end.whitener
    log_z, weights = tilt_nodes(nodes, found)
    tilted = dot(found, rows[1:])
    for i in range(n):
        tilted[i] = rows[0, i] + laid[1, i] - tilted[i] - log_z if valid[i] else -np.inf
    if converged:
        write(lam, 1.0, found, 0.0)
    return judge(rule, nodes.f, weights, tilted, converged), log_z, weights, whitener


def judge(rule: Trapezoid, f: Array, weights: Array, tilted: Array, converged: bool) -> int:
    """The verdict on a rule, given each node's weight and its log."""
    count, is_discrete = int(rule.size[COUNT]), rule.size[IS_DISCRETE] > 0
    stride, mean, spread = count + PROBES, dot(f, weights), np.zeros(len(f))
    for j in range(len(f)):
        for i in range(len(weights)):
            spread[j] += weights[i] * abs(f[j, i] - mean[j])
    error, ends, escapes, hidden = 0.0, 0.0, False, False
    for first in range(0, len(weights) - stride + 1, stride):
        own = tilted[first : first + count]
        for j in range(-1, len(f)):
            alternating = 0.0
            for k in range(count):
                size = 1.0 if j < 0 else (f[j, first + k] - mean[j]) / (spread[j] + 1e-300)
                alternating += (1 - 2 * (k % 2)) * size * weights[first + k]
                is_end = k == 0 or k == count - 1
                if is_end or (not is_discrete and min(own[k - 1], own[k + 1]) == -np.inf):
                    ends = max(ends, abs(size) * weights[first + k])
            error = max(error, 0.0 if is_discrete else abs(alternating))
        for k in range(count):
            before, after = own[max(k - 1, 0)], own[min(k + 1, count - 1)]
            if own[k] >= max(before, after) and own[k] > -np.inf and not is_discrete:
                drop = own[k] - min(before, after)
                hidden |= k == 0 or k == count - 1 or (drop > STEEP and own[k] + drop > UNSEEN)
        for k in range(count, stride):
            escapes |= tilted[first + k] > UNSEEN
    if converged and error < COARSE_ERROR and ends < AT_ENDS and not hidden:
        return FAILED if escapes else DONE

    if not recentre(rule, tilted):
        rule.size[COUNT] = 2 * count - 1
        rule.size[REACH] *= LONGER if ends >= AT_ENDS else 1.0
    return AGAIN if rule.size[COUNT] < (MAX_INTEGERS if is_discrete else MAX_COUNT) else FAILED


def recentre(rule: Trapezoid, tilted: Array) -> bool:
    """Put each segment's rule on the middle two thirds of its mass. Says whether any moved much."""
    count, reach, first, moved = int(rule.size[COUNT]), rule.size[REACH], 0, False
    marks = np.zeros(3)
    for frame in rule.frames:
        if frame[WIDTH] == 0:
            continue
        own = tilted[first : first + count]
        first, peak, total, below = first + count + PROBES, own[extremes(own)[1]], 0.0, 0.0
        if peak == -np.inf:
            continue
        for k in range(count):
            total += np.exp(own[k] - peak)
        for k in range(count):
            share = np.exp(own[k] - peak) / total
            for q in range(3):
                level = LOW_MARK + MARK_STEP * q
                if below <= level < below + share:
                    marks[q] = k - 0.5 + (level - below) / share
            below += share
        if rule.size[IS_DISCRETE]:
            centre = max(frame[LOW] - 1, np.floor(frame[CENTRE]) - count // 2) + marks[1]
            frame[CENTRE] = centre
            continue
        for q in range(3):
            marks[q] = frame[CENTRE] + frame[WIDTH] * np.sinh(
                reach * (2 * marks[q] / (count - 1) - 1)
            )
        width = MARGIN * (marks[2] - marks[0])
        moved |= abs(marks[1] - frame[CENTRE]) > SHIFTED * width
        moved |= not 1 / RESCALED < width / frame[WIDTH] < RESCALED
        frame[CENTRE], frame[WIDTH] = marks[1], max(width, 1e-300)
    return moved


def sensitivities(
    x: Array, rows: Array, weights: Array, jumps: Array, goal: Array, answer: Array, whitener: Array
) -> tuple[Array, Array, Array]:
    """Differentiate `answer`, which is λ and then log Z, by the implicit function theorem.

    The last nodes lie beside the jumps. Returns the nodes that matter, each output's cotangents
    for `rows` there, and its derivatives by the jumps' places and by `goal`.
    """
    m, first, kept = len(rows) - 1, len(x) - 2 * len(jumps), 0
    lam, mean, inverse = answer[:m], np.zeros(m), inverse_hessian(whitener)
    for i in range(first):
        if weights[i] > NEGLIGIBLE_WEIGHT:
            kept += 1
            for j in range(m):
                mean[j] += weights[i] * rows[1 + j, i]
    points, cotangents = np.zeros(kept), np.zeros((m + 1, m + 1, kept))
    direct = np.zeros((m + 1, len(jumps) + len(goal)))
    for r in range(m + 1):
        v, k = inverse[r] if r < m else dot(inverse, mean), 0
        sign = 1.0 if r < m else -1.0
        for i in range(len(x)):
            effect, exponent = 0.0 if r < m else 1.0, rows[0, i] - answer[m]
            if i < first and not weights[i] > NEGLIGIBLE_WEIGHT:
                continue
            for j in range(m):
                effect += sign * v[j] * (rows[1 + j, i] - mean[j])
                exponent -= lam[j] * rows[1 + j, i]
            if i < first:
                points[k], cotangents[r, 0, k] = x[i], weights[i] * effect
                for j in range(m):
                    cotangents[r, 1 + j, k] = weights[i] * (sign * v[j] - effect * lam[j])
                k += 1
            elif exponent > LEAST_EXPONENT:
                # One jump may show in the graph several times.
                place, copies = (i - first) // 2, 0
                for other in jumps:
                    copies += abs(other - jumps[place]) <= 1e-14 * abs(other)
                direct[r, place] += (1 - 2 * ((i - first) % 2)) * np.exp(exponent) * effect / copies
        by_goal = direct[r, len(jumps) :]
        for j in range(m):
            if len(goal) == m:
                by_goal[j] = -mean[j] if r == m else 1.0 * (r == j)
            else:
                by_goal[m + j if lam[j] > 0 else j] = -sign * v[j]
                by_goal[2 * m + j] = -2 * goal[2 * m + j] * lam[j] * sign * v[j]
    return points, cotangents, direct
