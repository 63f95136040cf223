"""Convert images from their ICC color profile to sRGB, since output images embed no profile."""

import io
from contextlib import suppress

from PIL import Image, ImageCms


def convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert `image` from the ICC `profile` to sRGB.

    As in image viewers, `image` is unchanged if `profile` is absent, sRGB, corrupt or for another color mode.
    """
    if profile:
        with suppress(ImageCms.PyCMSError, OSError):
            source_profile = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if not ImageCms.getProfileDescription(source_profile).startswith("sRGB"):
                srgb_profile = ImageCms.createProfile("sRGB")
                return ImageCms.profileToProfile(image, source_profile, srgb_profile, outputMode="RGB") or image
    return image
