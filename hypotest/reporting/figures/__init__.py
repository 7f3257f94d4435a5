"""The figures of a report: SVG from matplotlib, and the forest plots that typst draws."""
