"""Which secrets a store knows, where they are, and the masked copies of the records that hold them."""
