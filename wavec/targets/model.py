"""The description of a target. What both kinds have, under one name, is all that shared code may ask of one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from wavec.dtypes import DType
from wavec.layout.facts import BY_ADDRESS, BY_BINDING, Addressing
from wavec.layout.matrix import MatrixInstruction, ScaledInstruction


@dataclass(frozen=True)
class TransposingRead:
    """Each group of `lanes` reads a block of LDS, `bytes` a lane along its rows, and every lane gets one column."""

    intrinsic: str
    result_type: str
    bytes: int = 8
    lanes: int = 16


@dataclass(frozen=True)
class Banks:
    """LDS has `count` banks of four bytes. It serves the lanes of one phase together, unless their banks conflict."""

    count: int
    read_phases: Mapping[int, tuple[tuple[int, ...], ...]]  # by bytes a lane
    write_phases: Mapping[int, tuple[tuple[int, ...], ...]]

    @property
    def row_bytes(self) -> int:
        return 4 * self.count


@dataclass(frozen=True)
class Wait:
    """An instruction that waits until a counter has fallen to some count."""

    intrinsic: str
    type: str = "i32"
    others: int = 0  # the bits of its operand that leave the other counters alone
    shift: int = 0  # where the count goes

    def operand(self, count: int) -> int:
        return self.others | count << self.shift


@dataclass(frozen=True, eq=False)
class Gpu:
    backend: ClassVar[str] = "amdgpu"
    addressing: ClassVar[Addressing] = BY_BINDING
    scratch_name: ClassVar[str] = "LDS"
    prints: ClassVar[bool] = False

    name: str
    compute_units: int
    chiplets: int  # each with its own L2
    scratch_bytes: int
    banks: Banks
    instructions: tuple[MatrixInstruction, ...]  # a kernel gets the first side that suits all of its mmas
    # Each lane of these holds more of one row, so a row is reduced with fewer shuffles. Other kernels do not get them.
    wide_instructions: tuple[MatrixInstruction, ...] = ()
    scaled_instruction: ScaledInstruction | None = None
    # Intrinsics that turn a byte of f4e2m1 into two floats, times a power of two. By the floats' dtype.
    fp4_conversions: Mapping[DType, str] = field(default_factory=dict)
    converted_e4m3: DType | None = None  # the fp8 of which one instruction turns two into f32
    direct_to_scratch: bool = False  # 16-byte loads from global memory into LDS
    transposing_reads: Mapping[int, TransposingRead] = field(default_factory=dict)  # by the bits of an element
    keeps_nan: bool = False  # whether one instruction gives a maximum that is NaN if any operand is
    rounds_to_bf16: bool = False  # with an instruction of its own
    coherent_bits: int | None = None  # the cache operand with which a buffer access reaches past a chiplet's L2
    descriptor_flags: int = 0x27000  # the last word of a buffer descriptor for raw 32-bit data
    # None where a release across the GPU does no more than wait, because there is no L2 to write back.
    wait_for_stores: Wait | None = Wait("llvm.amdgcn.s.waitcnt", others=0x0F70)
    wait_for_lds: Wait = Wait("llvm.amdgcn.s.waitcnt", others=0xC07F, shift=8)
    features: tuple[str, ...] = ("-fma-mix-insts",)  # of LLVM, as IREE chooses them
    shuffles_by_dpp: bool = False  # whether vector instructions reach the lane that differs in any one bit
    # Whether products run on the vector unit. Phases then gain nothing, and more waves must hide the waits.
    shares_vector_unit: bool = False
    read_batch: int | None = None  # registers of an operand that are read from LDS together, or None for LLVM to say
    exact_sums: bool = True  # whether matrix instructions give a sum of floats exactly if every partial sum fits
    matrix_name: str = "MFMA"
    depth_bytes: int = 128  # of a row in one K step, unless the user says otherwise
    lanes: int = 64  # of a wave
    vector_bytes: int = 16
    max_waves: int = 16
    registers: int = 512  # a lane, shared by the waves of one SIMD
    wave_registers: int = 512  # the most of those that one wave can have
    simd_waves: int = 8  # the most that a SIMD holds
    simds: int = 4  # round which a workgroup's waves go
    units_together: int = 1  # compute units that those SIMDs belong to. HIP counts them as one
    loadable_registers: int = 224  # for operands. On CDNA, the 256 that are not only for sums, less addresses
    bytes_in_flight: int = 32 << 10  # of loads, with which a compute unit reaches its bandwidth
    argument_bytes: int = 4096  # of a launch's pointers and values together, which is CUDA's limit and so HIP's

    @property
    def matrix_side(self) -> int:
        """Of the smallest matrix instruction. The sides of an mma's tile must be multiples of it."""
        return min(each.side for each in self.instructions)

    @property
    def unit_simds(self) -> int:
        return self.simds // self.units_together

    @property
    def scratch_alignment(self) -> int:
        """A swizzle is free of conflicts only from the first bank."""
        return self.banks.row_bytes

    def default_mma_tile(self, dtype: DType) -> tuple[int, int]:
        """The side and the depth."""
        return 128, dtype.count_in(self.depth_bytes)

    def registers_of_a_lane(self, threads: int) -> int:
        """The most, with one workgroup on a compute unit."""
        return min(self.wave_registers, self.registers // -(-threads // (self.lanes * self.simds)))


@dataclass(frozen=True, eq=False)
class Cpu:
    """One wave of one lane, with wide vectors."""

    backend: ClassVar[str] = "cpu"
    addressing: ClassVar[Addressing] = BY_ADDRESS
    scratch_name: ClassVar[str] = "scratch"
    lanes: ClassVar[int] = 1
    chiplets: ClassVar[int] = 1
    compute_units: ClassVar[None] = None  # as many as the process has threads when it launches

    name: str
    triple: str
    model: str  # LLVM's name for the processor
    vector_bytes: int
    registers: int
    # IREE flushes subnormals while a kernel runs. These read and write the control register, given a pointer.
    save_float_control: str
    load_float_control: str
    flush_bits: int
    call: str  # calls a function whose address is the second operand
    call_registers: tuple[str, ...]  # of an integer result, and then of the first arguments
    call_clobbers: tuple[str, ...]
    float_control_clobbers: tuple[str, ...] = ()
    quick_masked_stores: bool = False  # AVX2's take a dozen cycles or more on AMD's processors
    permutes: tuple[tuple[int, str], ...] = ()  # by its count of i32 lanes, the intrinsic that picks them by a vector
    scratch_bytes: int = 256 << 20
    cache_line: int = 64
    prints: bool = False  # whether `wv.print` shows anything, as it does in the interpreter

    @property
    def scratch_alignment(self) -> int:
        return self.cache_line

    def default_mma_tile(self, dtype: DType) -> tuple[int, int]:
        """The side and the depth. Operands are widened as they are packed, so their dtype makes no difference."""
        return 192, 256


Target = Gpu | Cpu
