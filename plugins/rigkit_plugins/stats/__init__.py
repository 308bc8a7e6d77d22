"""Summary statistics of images and tables, in a run or with `rigkit analyze`."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    image_summary = "An image's size, brightness, contrast and sharpness"
    table_summary = "The mean, standard deviation and range of each column of a table"
    return [
        rigkit.ComponentInfo("stats.picture", "analyzer", image_summary, f"{__name__}.image:ImageStats"),
        rigkit.ComponentInfo("stats.table", "analyzer", table_summary, f"{__name__}.table:TableStats"),
    ]
