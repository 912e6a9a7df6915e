"""Example tables for the Hacker's Delight problems P1 to P20 (Gulwani et al., PLDI 2011).

All values are signed 32-bit integers; the output is the last column; predicates return 0 or 1.

P14, P15 and P16 are unsigned. P19 draws its shift count z from 0 to 31. P20 is the next higher
integer with the same population count, as in Warren's book, and excludes x = 0. The SyGuS file
hd-20 computes a different function: its XOR operand is x & -x instead of x + (x & -x).
"""

import inspect
import random
from collections.abc import Callable

BIT_WIDTH = 32
WORD_MASK = 2**BIT_WIDTH - 1
PREDICATE_PROBLEMS = {10, 11, 12, 18}
BOUNDARY_VALUES = (0, 1, WORD_MASK, 2 ** (BIT_WIDTH - 1), 2 ** (BIT_WIDTH - 1) - 1)

type Row = tuple[int, ...]


def convert_to_signed(value: int) -> int:
    """Return the low 32 bits of value as a two's-complement integer."""
    return (value + 2 ** (BIT_WIDTH - 1)) % 2**BIT_WIDTH - 2 ** (BIT_WIDTH - 1)


def swap_bit_fields(value: int, field_mask: int, shift_count: int) -> int:
    """Swap the bits of value under field_mask with those under field_mask << shift_count."""
    difference = (value ^ (value >> shift_count)) & field_mask
    return value ^ difference ^ (difference << shift_count)


def compute_next_bit_permutation(value: int) -> int:
    """Return the next higher integer with the population count of value, which must be nonzero."""
    lowest_set_bit = value & -value
    carry_sum = (value + lowest_set_bit) & WORD_MASK
    return carry_sum | ((value ^ carry_sum) >> 2) // lowest_set_bit


# Arguments are unsigned 32-bit integers. Results are reduced modulo 2**32 by the caller.
REFERENCE_FUNCTIONS: dict[int, Callable[..., int]] = {
    1: lambda x: x & (x - 1),
    2: lambda x: x & (x + 1),
    3: lambda x: x & -x,
    4: lambda x: x ^ (x - 1),
    5: lambda x: x | (x - 1),
    6: lambda x: x | (x + 1),
    7: lambda x: ~x & (x + 1),
    8: lambda x: ~x & (x - 1),
    9: lambda x: abs(convert_to_signed(x)),
    10: lambda x, y: x.bit_length() == y.bit_length(),
    11: lambda x, y: x.bit_length() > y.bit_length(),
    12: lambda x, y: x.bit_length() >= y.bit_length(),
    13: lambda x: (convert_to_signed(x) > 0) - (convert_to_signed(x) < 0),
    14: lambda x, y: (x + y) >> 1,
    15: lambda x, y: (x + y + 1) >> 1,
    16: lambda x, y: max(x, y),
    17: lambda x: ((x | (x - 1)) + 1) & x,
    18: lambda x: x.bit_count() == 1,
    19: swap_bit_fields,
    20: compute_next_bit_permutation,
}


def get_input_count(problem_number: int) -> int:
    return len(inspect.signature(REFERENCE_FUNCTIONS[problem_number]).parameters)


def sample_word(generator: random.Random, bit_length: int) -> int:
    """Sample an unsigned value: a boundary value, a power of two, or bit_length random bits."""
    category = generator.random()
    if category < 0.08:
        return generator.choice(BOUNDARY_VALUES)
    if category < 0.16:
        return 1 << generator.randrange(BIT_WIDTH)
    value = generator.getrandbits(bit_length)
    suffix_mask = (1 << generator.randint(0, bit_length // 2)) - 1
    return generator.choice([value, value, value & ~suffix_mask, value | suffix_mask])


def sample_inputs(generator: random.Random, problem_number: int) -> Row:
    """Sample unsigned inputs. They share one maximum bit length, so equal lengths are frequent."""
    bit_length = generator.choice([BIT_WIDTH, generator.randint(2, BIT_WIDTH)])
    inputs = [sample_word(generator, bit_length) for _ in range(get_input_count(problem_number))]
    if problem_number == 19:
        inputs[2] = generator.randrange(BIT_WIDTH)
    return tuple(inputs)


def generate_tables(
    problem_number: int, example_count: int = 32, test_count: int = 2000, seed: int = 0
) -> tuple[list[Row], list[Row]]:
    """Return (training_rows, test_rows) with disjoint inputs.

    For predicates, the training outputs alternate between 0 and 1; example_count must then be at
    most 62 for P18, which has only 32 positive inputs. One-input training tables start with x = 0,
    except for P20.
    """
    if problem_number == 18 and example_count > 62:
        raise ValueError(f"example_count must be at most 62 for P18, got {example_count}")
    generator = random.Random(seed * 100 + problem_number)
    reference_function = REFERENCE_FUNCTIONS[problem_number]
    outputs_by_inputs: dict[Row, int] = {}
    if get_input_count(problem_number) == 1 and problem_number != 20:
        outputs_by_inputs[(0,)] = int(reference_function(0))
    while (row_count := len(outputs_by_inputs)) < example_count + test_count:
        inputs = sample_inputs(generator, problem_number)
        if inputs in outputs_by_inputs or (problem_number == 20 and inputs == (0,)):
            continue
        output = int(reference_function(*inputs))
        requires_balance = problem_number in PREDICATE_PROBLEMS and row_count < example_count
        if not requires_balance or output == row_count % 2:
            outputs_by_inputs[inputs] = output
    rows = [
        tuple(map(convert_to_signed, (*inputs, output)))
        for inputs, output in outputs_by_inputs.items()
    ]
    return rows[:example_count], rows[example_count:]
