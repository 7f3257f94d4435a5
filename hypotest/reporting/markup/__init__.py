"""Render report blocks in the formats other than PDF. `latex`, `markdown` and `html` each have one renderer.

They handle the kinds of blocks that `hypotest.reporting.exports.build_summary` uses. All text is escaped by the module
`inline`, so a user's text is never interpreted as markup. Start with `markdown`, which is the simplest renderer.
"""
