"""usage: download.py URL FILE. A failure is explained in the last line of stderr."""

import shutil
import sys
import urllib.request
from http.client import HTTPException
from pathlib import Path

url, file = sys.argv[1:]
try:
    request = urllib.request.Request(url, headers={"User-Agent": "voxlet"})
    with urllib.request.urlopen(request, timeout=30) as response, Path(file).open("wb") as out:
        shutil.copyfileobj(response, out)
except (OSError, ValueError, HTTPException) as error:
    sys.exit(str(getattr(error, "reason", error)))
