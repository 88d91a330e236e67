def guides(tilts, left, cloud, crossings):
    return tilts.terms
