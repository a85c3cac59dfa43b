"""The replay UI. `app.py` serves it for any host that implements `backend.py`; `local.py` is `keelmark serve`."""
