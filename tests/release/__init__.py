"""A program that follows a release's README, docs/, examples/ and --help keeps working.

- `286f7f6/`: what that release showed, as `record` wrote it. Never edit it
- `manual`: that text as commands and scripts, and the files that its reader has
- `interface`: the flags, keywords and JSON keys of the installed version
"""
