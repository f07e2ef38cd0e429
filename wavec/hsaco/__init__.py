"""Reads AMDGPU code objects, with no compiler. LLVM's `AMDGPUUsage` defines their format."""

from wavec.hsaco.elf import CodeObject, find_code_object, read_code_object
from wavec.hsaco.listing import listing_of

__all__ = ["CodeObject", "find_code_object", "listing_of", "read_code_object"]
