"""An order service. Each of its server processes is also a worker."""

import logging

logging.basicConfig(level=logging.INFO)
