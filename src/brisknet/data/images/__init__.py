"""Images from files, folders and arrays. Pillow is imported only to decode or to resize."""

from brisknet.data.images.pixels import ImageSet, as_pixels
from brisknet.data.images.reading import holds_images, holds_pictures, open_images, read_images

__all__ = ["ImageSet", "as_pixels", "holds_images", "holds_pictures", "open_images", "read_images"]
