"""The description of a target."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from wavec.dtypes import DType
from wavec.layout.distribution import Digit

MMA_SIDE = 16


@dataclass(frozen=True)
class MatrixInstruction:
    """A 16x16 MFMA over `depth`.

    Lane l gives both operands row l % 16, with the (l // 16)th quarter of the depth. It receives four rows of the
    result's column l % 16, where rows follow the first operand.
    """

    intrinsic: str
    dtype: DType
    depth: int
    operand_type: str  # as the intrinsic takes it
    modifiers: tuple[int, ...] = (0, 0, 0)
    # The tile row that each lane supplies as first operand, chosen so that it receives four neighbouring rows.
    row_digits: tuple[Digit, Digit] = (Digit("thread", 4, 1), Digit("thread", 4, 4))


@dataclass(frozen=True)
class Banks:
    """LDS has `count` banks of four bytes. It serves the lanes of one phase together, unless their banks conflict."""

    count: int
    read_phases: Mapping[int, tuple[tuple[int, ...], ...]]  # by bytes a lane
    write_phases: Mapping[int, tuple[tuple[int, ...], ...]]


@dataclass(frozen=True, eq=False)
class Gpu:
    name: str
    compute_units: int
    chiplets: int  # each with its own L2
    scratch_bytes: int
    banks: Banks
    instructions: tuple[MatrixInstruction, ...]
    direct_to_scratch: bool = False  # 16-byte loads from global memory into LDS
    transposing_reads: Mapping[int, str] = field(default_factory=dict)  # intrinsics by element size
    coherent_accesses: bool = False  # cache bits that reach past a chiplet's L2
    lanes: int = 64
    vector_bytes: int = 16
    max_waves: int = 16
    registers: int = 512  # a lane, shared by the waves of one SIMD
    simds: int = 4
    loadable_registers: int = 224  # of the 256 that are not for accumulators only, less those for addresses
    bytes_in_flight: int = 32 << 10  # of loads, with which a compute unit reaches its bandwidth

    def registers_of_a_lane(self, threads: int) -> int:
        """The most, with one workgroup on a compute unit."""
        return self.registers // -(-threads // (self.lanes * self.simds))


@dataclass(frozen=True, eq=False)
class Cpu:
    """One wave of one lane, with wide vectors."""

    name: str
    triple: str
    model: str  # LLVM's name for the processor
    vector_bytes: int
    registers: int
    # IREE flushes subnormals while a kernel runs. These read and write the control register, given a pointer.
    save_float_control: str
    load_float_control: str
    flush_bits: int
    call: str  # calls a function, given its address and one argument
    call_clobbers: tuple[str, ...]
    float_control_clobbers: tuple[str, ...] = ()
    quick_masked_stores: bool = False  # AVX2's take a dozen cycles or more on AMD's processors
    scratch_bytes: int = 256 << 20
    cache_line: int = 64


Target = Gpu | Cpu
