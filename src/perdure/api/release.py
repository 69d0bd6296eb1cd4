"""The release that is running. The installed metadata would name a newer one after an upgrade."""

VERSION = "0.1.0"
