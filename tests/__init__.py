import os
import sys

# Without bytecode, each worker and each process that a test starts would compile every module.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
