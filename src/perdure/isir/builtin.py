"""The feed without its source, for `perdure feed replay isir` to find."""

from perdure.isir import extra

extra.require()

from perdure.isir.sync import Options, declare  # noqa: E402

feed = declare(Options(url="", documents=None))
