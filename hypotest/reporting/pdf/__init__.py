"""Write and read PDF files.

Start with `typesetting`, which renders report blocks with the Typst template `verdict.typ`, and warns of characters
that no installed font can draw. For verification, `reader` extracts the pages and attachments of a PDF, and
`proofreading` compares the extracted text with the expected text. `earlier_numbers` formats numbers as earlier releases
of hypotest did, so that their reports can still be verified.
"""
