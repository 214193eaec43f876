from unittest.mock import Mock

bank = Mock()
