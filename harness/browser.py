"""The machine's own Chromium and Firefox, kept from calling out."""

import shutil

from playwright.sync_api import Browser, Playwright

QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)
# Playwright's own profile turns off most such things. Without name lookups, the rest cannot leave the machine.
QUIET_FIREFOX: dict[str, str | float | bool] = {
    "app.update.enabled": False,
    "toolkit.telemetry.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
}
PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox-esr", "firefox")}


def program(name: str) -> str | None:
    return next(filter(None, map(shutil.which, PROGRAMS[name])), None)


def launch(playwright: Playwright, name: str = "chromium") -> Browser:
    if name == "firefox":  # this channel speaks WebDriver BiDi, which needs no patched build
        return playwright.firefox.launch(
            channel="moz-firefox", executable_path=program(name), firefox_user_prefs=QUIET_FIREFOX
        )
    return playwright.chromium.launch(executable_path=program(name), args=QUIET)
