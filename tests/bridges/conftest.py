import os

collect_ignore = [] if os.environ.get("DELPHI_TEST_POPULAR") else ["test_popular_servers.py"]
