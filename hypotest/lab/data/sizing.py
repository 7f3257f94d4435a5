"""Bringing an image to a size, pixel for pixel as torchvision's Resize and CenterCrop do to a PIL image."""

from typing import TYPE_CHECKING

from hypotest.spec.data import Data

if TYPE_CHECKING:
    from PIL.Image import Image


def fitted(image: "Image", size: tuple[int, ...], options: Data) -> "Image":
    """`size` is (height, width)."""
    from PIL.Image import Resampling

    (width, height), (rows, columns) = image.size, size
    if options.resize == "stretch":
        scaled = columns, rows
    else:
        down, across = (options.resize, options.resize) if options.resize else size
        tall = across * height >= down * width
        scaled = (across, across * height // width) if tall else (down * width // height, down)
    if scaled != image.size:
        image = image.resize(scaled, Resampling[options.interpolation.upper()])
    left, top = round((scaled[0] - columns) / 2), round((scaled[1] - rows) / 2)
    return image if scaled == (columns, rows) else image.crop((left, top, left + columns, top + rows))


def fitting(size: tuple[int, ...], options: Data) -> str:
    """What `fitted` does, to follow "The images were"."""
    shown = f"{size[0]}×{size[1]}"
    if options.resize == "stretch":
        return f"stretched to {shown} ({options.interpolation})"
    resized = f"a shorter side of {options.resize}" if options.resize else f"cover {shown}"
    return f"resized to {resized} ({options.interpolation}), and their centres cropped to {shown}"
