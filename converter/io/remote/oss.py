"""ossfs for keys that may not list a bucket.

It learns of an object from its folder's listing, and takes a refused listing for an empty one.
So a key that may only read objects would find none.
"""

from typing import Any

from oss2.exceptions import OssError
from ossfs import OSSFileSystem
from ossfs.exceptions import translate_oss_error


class Oss(OSSFileSystem):  # type: ignore[misc]
    def info(self, path: str, **options: Any) -> Any:
        bucket, key = self.split_path(path)
        if not key or path.endswith("/"):
            return super().info(path, **options)
        try:
            head = self._call_oss("head_object", key, bucket=bucket)
        except FileNotFoundError as absent:
            try:
                return super().info(path, **options)  # It may be a folder.
            except PermissionError:
                raise absent from None
        name = f"{bucket}/{key}"
        return {"name": name, "type": "file", "size": head.content_length, "ETag": head.etag}

    def _get_object_info_list(self, *arguments: Any) -> Any:
        try:
            return super()._get_object_info_list(*arguments)
        except OssError as error:
            raise translate_oss_error(error) from error
