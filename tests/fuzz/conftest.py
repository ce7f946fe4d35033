import sys
from pathlib import Path

# `evidence` is not installed with the product.
sys.path.append(str(Path(__file__).parents[2]))
