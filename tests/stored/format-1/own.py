def dim(image, factor):
    return image * factor
