def hip_device(location):
    raise ValueError(location)
