"""Wire formats. The ``_pb2`` modules are generated from proto/ by ``make proto``."""
