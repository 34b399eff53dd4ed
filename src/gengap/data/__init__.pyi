from ._load import load_data as load_data
from ._module import DataModule as DataModule
