# MERGED
from hypotest.runner.inputs.function_observer import MAX_PROJECT_FOLDERS as MAX_PROJECT_FOLDERS
from hypotest.runner.inputs.function_observer import MAX_OTHER_FOLDERS as MAX_OTHER_FOLDERS
from hypotest.runner.inputs.function_observer import _MAX_PATH_LENGTH as _MAX_PATH_LENGTH
from hypotest.runner.inputs.function_observer import FolderWatcher as FolderWatcher
