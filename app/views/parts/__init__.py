"""What all pages are made of.

- `page`: a page's title, and what it has said so far
- `controls`, `files`: inputs and uploads, which live in the page's address
- `display`: answers, notes, tables, charts and downloads
- `wording`: messages that name the page's controls and the user's files
"""
