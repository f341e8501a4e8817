from cdclog.errors import InputError as InputError
