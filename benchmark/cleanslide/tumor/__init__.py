"""The tumour track: classifiers that tell tumour patches from normal ones, as on CAMELYON16."""
