"""Each outside trainer has one module, with its keys, its export, its finished logs and its starter space."""
