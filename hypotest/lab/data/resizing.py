"""Resize images, giving exactly the pixels that torchvision's `Resize` and `CenterCrop` give for a PIL image."""

from typing import TYPE_CHECKING

from hypotest.spec.data import DataOptions

if TYPE_CHECKING:
    from PIL.Image import Image


def resize_image(image: "Image", size: tuple[int, ...], options: DataOptions) -> "Image":
    """Return the image at `size`, which is (height, width), by stretching it or by resizing and cropping its centre."""
    from PIL.Image import Resampling

    width, height = image.size
    target_height, target_width = size
    # `resize` is "stretch", the length of the shorter side before cropping, or None to just cover `size`.
    if options.resize == "stretch":
        scaled_size = target_width, target_height
    else:
        min_height, min_width = (options.resize, options.resize) if options.resize else size
        # Keep the aspect ratio, and scale the image so that it just covers the minimum width and height.
        if min_width * height >= min_height * width:
            scaled_size = min_width, min_width * height // width
        else:
            scaled_size = min_height * width // height, min_height
    if scaled_size != image.size:
        image = image.resize(scaled_size, Resampling[options.interpolation.upper()])
    scaled_width, scaled_height = scaled_size
    left, top = round((scaled_width - target_width) / 2), round((scaled_height - target_height) / 2)
    if scaled_size == (target_width, target_height):
        return image
    return image.crop((left, top, left + target_width, top + target_height))


def describe_resizing(size: tuple[int, ...], options: DataOptions) -> str:
    """Describe what `resize_image` does, as words that complete the sentence "The images were ..."."""
    height, width = size
    size_text = f"{height}×{width}"
    if options.resize == "stretch":
        return f"stretched to {size_text} ({options.interpolation})"
    resized = f"a shorter side of {options.resize}" if options.resize else f"cover {size_text}"
    return f"resized to {resized} ({options.interpolation}) and centre-cropped to {size_text}"
