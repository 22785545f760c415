"""The main flows in Firefox, through Mozilla's own driver, since Playwright needs a build of its own."""

import shutil

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
