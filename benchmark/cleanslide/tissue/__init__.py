"""Tissue methods: where on a slide the tissue is, by each method's account."""
