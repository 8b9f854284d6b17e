from rate_limit import with_rate_limit


@with_rate_limit
def handler(event, context):
    return {"statusCode": 200, "body": "[]"}
