"""Support tickets whose queue follows from one word, in English, Chinese and Thai."""

from random import Random

KEYWORDS = {
    "english": {"billing": "invoice", "access": "password", "shipping": "parcel"},
    "chinese": {"billing": "发票", "access": "密码", "shipping": "包裹"},
    "thai": {"billing": "ใบแจ้งหนี้", "access": "รหัสผ่าน", "shipping": "พัสดุ"},
}
_FILLERS = {
    "english": "please help my is still not here today again with this order thanks urgent we need",
    "chinese": "请问 我的 今天 还是 没有 帮忙 谢谢 为什么 已经 问题 需要 订单 客服 尽快 处理 一下",
    "thai": "กรุณา ช่วย ของฉัน วันนี้ ยัง ไม่ได้ ขอบคุณ ทำไม แล้ว ปัญหา ต้องการ ด่วน ครับ ค่ะ หน่อย มาก",
}


def tickets(count, language="english", seed=0):
    """Returns pairs of a subject and its queue."""
    random, fillers, found = Random(seed), _FILLERS[language].split(), []
    for _ in range(count):
        queue, keyword = random.choice(list(KEYWORDS[language].items()))
        words = random.sample([keyword, *random.sample(fillers, 6)], 7)
        found.append(((" " if language == "english" else "").join(words), queue))
    return found


def ticket_records(count, language="english"):
    return [
        {"id": f"t{n}", "subject": subject, "size": n % 7, "label": queue}
        for n, (subject, queue) in enumerate(tickets(count, language))
    ]
