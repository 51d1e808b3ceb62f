import os
import shutil
import subprocess

import pytest

QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
A4_PIXELS = 718  # Between the margins.

# Whether every picture loaded, and whether all fits the width of paper under the print rules.
SOUND = f"""(() => {{
  for (const rule of document.styleSheets[0].cssRules) if (rule.media) rule.media.mediaText = "all";
  document.body.style.width = "{A4_PIXELS}px";
  const loaded = [...document.images].every(image => image.naturalWidth);
  return document.images.length > 3 && loaded && document.body.scrollWidth <= {A4_PIXELS};
}})()"""

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")


def in_browser(page, script, folder):
    """The document after `script` has run on it."""
    path = folder / "probed.html"
    path.write_text(
        f"{page.read_text('utf-8')}<script>onload = () => {{{script}}}</script>", "utf-8"
    )
    command = ["chromium", *QUIET.split(), f"--user-data-dir={folder}", "--dump-dom", path.as_uri()]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
