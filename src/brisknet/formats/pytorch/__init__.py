"""PyTorch modules as graphs, and trained weights back into them. Importing this needs PyTorch.

module -> `tracing` -> calls -> `lowering`, by the table in `operations` -> `Graph`
"""

from brisknet.formats.pytorch.importing import Imported, imported, with_parameters

__all__ = ["Imported", "imported", "with_parameters"]
